# MOVED
from amdprog.cli.terminal import print_in_any_encoding as print_in_any_encoding

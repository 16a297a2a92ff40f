"""The sizes above which a rule file is refused. docs/rule-files.md states them."""

INSTANCES = 1_000_000
PATHS = 10_000_000
COMMAND_CHARACTERS = 2**31
FILE_BYTES = 64 * 2**20
TEXT_CHARACTERS = 16 * 2**20
PLACEHOLDERS = 100_000
INCLUDES = 1000
NESTING = 32
CHECKPOINTS = 32

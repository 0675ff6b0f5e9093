"""Buffer sizes and input limits. Each limit rejects an invalid file before it exhausts memory."""

BLOCK_BYTES = 4 << 20  # small enough to distribute a medium file across threads
# Later blocks of a text file grow to this multiple of BLOCK_BYTES, to amortize the per-block overhead.
MAX_BLOCK_GROWTH = 4
MEMORY_BYTES = 64 << 20  # parsed blocks beyond this spill to a temporary file
HEADER_SEARCH_ROWS = 200  # the header must be within this many leading rows

MAX_COLUMNS = 5_000
MAX_LEVELS = 1_000
MAX_DISTINCT_VALUES = 5_000  # distinct raw strings counted per column; several may map to one level
MAX_CELL_BYTES = 1 << 20
MAX_ROW_BYTES = 16 << 20
MAX_UNCOMPRESSED_BYTES = 1 << 30  # a workbook is loaded into memory entirely
MAX_JSON_BYTES = 256 << 20  # JSON is loaded entirely too, and takes about ten times its file size
MAX_SHEET_CELLS = 30_000_000  # includes empty cells in the bounding range, which calamine allocates

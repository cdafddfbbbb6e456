"""From a file to a `Grid`: the names of its columns, and its cells as text.

`opening.read_grid` is the way in. It recognises a file's format by its first bytes, and calls that format's
reader. What a text means, such as a number or a date, is decided later, in `tables/`.

A column is a `Cells` (cells.py), whose arrays go to disk when the table is large (shelf.py). A format for
large files hands its rows to `Cells.of_chunks`, or to `Cells.of_numbers`, a part at a time.

To add a format, write a module with two functions. This one, the module `feather`, would read Feather files:

    import numpy as np
    import pyarrow as pa

    from dptrain.formats import unpacking
    from dptrain.formats.grid import Cells, Grid
    from dptrain.formats.typed_columns import declared_by

    def recognises(start):
        return start.startswith(b"ARROW1")

    def read(path, config, expected):
        with unpacking.opened(path) as stream:  # Any error in this block gets the file's name.
            table = pa.ipc.open_file(stream).read_all()
            columns = [Cells.of(each.cast("large_string"), declared_by(each.type)) for each in table.columns]
        row_numbers = np.arange(1, len(table) + 1)
        return Grid(path, table.column_names, columns, row_numbers, has_schema=True)

Then import it in opening.py, and add one line to `FORMATS` there:

    Format("Feather", feather.recognises, feather.read),

That example is for a format that stores the names of its columns, as parquet.py does. If the header is a row
like any other, as in a sheet, pass the rows to `grid_from_rows.arrange`, which finds it. Get a file's bytes
from `unpacking`, or its lines from `TextLines`, so that it may be compressed.

A library that gives Python values needs no Arrow table. Write each value as text, with None for an empty
cell, and call `Cells.of(pa.chunked_array([texts], pa.large_string()))`. Pass `declared` and set
`has_schema` only if the file guarantees that a column has one type. Otherwise the survey finds the types,
as for CSV. Call `grid.check_width` before you read the rows. If the library must seek in the file,
`unpacking.random_access` gives it a path or the unpacked bytes.

A reader keeps four rules:

- How a cell is read depends on its own row, the file's schema and the settings alone. Never let a library
  infer a type, a date format or an encoding from the rows: one person could then change everybody's values.
- Nothing is dropped silently. Return a finding from `findings/about_files.py` in `Grid.findings`.
- A format that compresses counts its rows, cells and bytes against a `size_limits.Allowance`, before it takes
  the memory for them. The example above leaves that out.
- A damaged file raises a DptrainError that names it, in place of the library's own error.
"""

"""From any file to a table, and from its cells to stamps, numbers and names.

Imports run one way. Each step uses only those before it, and ``limits``, ``hints``, ``report`` and ``dates``.

1. File: ``files`` finds them, ``archives`` unpacks them, and ``decoding`` and ``pickles`` open them.
2. Table: ``delimited``, ``records`` and ``columnar`` each make a ``table``, with ``header`` and ``names`` for its
   columns. ``source`` chooses among them.
3. Values: ``rows`` reads a table's ``numbers`` and ``stamps``, and refuses or drops the bad rows.
"""

"""From an analysis to a document: the sentences, tables and plots that every format shares."""

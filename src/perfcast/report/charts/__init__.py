"""The charts of HTML reports. Each reads its rows from the data set named `rows`."""

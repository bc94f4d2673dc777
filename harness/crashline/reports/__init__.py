"""A report as an HTML page, as JUnit XML and as SARIF."""

"""The schema of the results, and their terminal, HTML and JUnit formats."""

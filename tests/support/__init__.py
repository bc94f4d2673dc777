"""What the tests of the recorder, the engine, the runner and the command line share."""

"""The pack driver, then one file per format."""

"""Opens folders, label tables, packs and other tools' files as Datasets."""

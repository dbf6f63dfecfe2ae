"""The schemas and readers of the rules in variants/, and of the variant index in index/."""

"""`lock`: keeps one lock for a project and all the machines that it runs on."""

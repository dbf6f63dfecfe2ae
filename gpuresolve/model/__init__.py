"""The frozen values that the other packages pass around: builds, targets, settings, requests and plans."""

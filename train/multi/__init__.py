"""Multi-image questions: find the image that a question is about, then answer."""

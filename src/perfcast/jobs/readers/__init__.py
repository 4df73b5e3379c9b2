"""One reader for each foreign format. All of them return `Recording`s."""

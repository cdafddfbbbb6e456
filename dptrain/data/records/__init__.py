"""What the readers of tables and of texts share: finding the label, the person and the inputs."""

"""From files and Datasets to rows. readers/ has one module a format, and tabular/ turns cells into inputs."""

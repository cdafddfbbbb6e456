"""From the cells of a grid to values, and from values to a model's inputs. Each row is read alone."""

"""From rules to instances and the links between them."""

"""What a run says about itself. Each text here is made from facts, and none reads or writes a run folder."""

"""The parts that several objectives use."""

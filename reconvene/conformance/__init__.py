"""`conform`: plays the controller to any program that speaks the protocol, and judges what it does."""

"""What the owner's commands find out. Every verdict here is the gate's; `cli` prints them."""

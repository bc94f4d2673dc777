"""What a program asks of the kernel, from the logs of strace."""

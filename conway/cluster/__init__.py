"""`conway up`: the processes of a running Conway, and the one that watches over them."""

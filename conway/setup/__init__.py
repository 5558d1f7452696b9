"""What `conway init` and `conway doctor` try, and what they make of it."""

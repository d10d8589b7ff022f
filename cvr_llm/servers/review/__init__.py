"""`cvr review`: a page, served on loopback, on which a user corrects predicted labels."""

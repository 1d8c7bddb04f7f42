"""Groups a log's steps by (state, action, next state), a batch at a time, and keeps a sample of episodes."""

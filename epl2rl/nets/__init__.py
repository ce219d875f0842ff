"""The epLSTM cell, the network around it, and the means to run and train it."""

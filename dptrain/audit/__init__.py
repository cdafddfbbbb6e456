"""`dptrain audit`: an attack on the real mechanism, which gives a lower bound on epsilon."""

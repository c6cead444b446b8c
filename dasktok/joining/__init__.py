"""`dasktok merge`: finished datasets as the first stage of the flow, in the place of tokenizing."""

"""The same models in other toolkits, each written to be as fast as its toolkit allows."""

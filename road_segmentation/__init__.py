"""Roads: masks, centre lines and the AIcrowd submission."""

"""Claude and Gemini behind one call, with every call priced and reserved first."""

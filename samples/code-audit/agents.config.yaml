# A reviewer must see an HTML file's markup and scripts, and not only its words.
web_pages: source

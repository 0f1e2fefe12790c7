// Joins the parts of the page.

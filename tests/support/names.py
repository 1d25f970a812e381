"""Users' text that must stay text: in SQL, on a page and in a terminal."""

HOSTILE = "<script>document.title='run'</script>\x1b[2J"
MODEL = '"<b>m:1 %s</b>"'

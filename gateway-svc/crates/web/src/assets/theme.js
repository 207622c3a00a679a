// Applies the chosen theme before the first paint. With none chosen, the system's applies.
document.documentElement.dataset.theme = JSON.parse(localStorage.getItem("theme") ?? '""');

for (const [id, figure] of Object.entries(data.plots)) draw(id, figure);

// Give each name the nearest place around its point that covers no other name or point.
function nameCrosses(plot) {
  const { x, y, text, marker } = data.plots.plane.data[0];
  const { xaxis, yaxis } = plot._fullLayout;
  const places = x.map((_, i) => [xaxis.l2p(x[i]), yaxis.l2p(y[i])]);
  const taken = places.map(([left, top]) => [left, top, 6, 6]);
  const annotations = text.map((name, i) => {
    const half = 3.3 * name.length + 3;
    const spots = [10, 24, 40, 58, 80, 110].flatMap((gap) =>
      [[1, -0.7], [-1, -0.7], [1, 0.7], [-1, 0.7], [0, -1.5], [0, 1.5]].map(([a, b]) => [a * (gap * 0.7 + half), b * gap]));
    const box = ([ax, ay]) => [places[i][0] + ax, places[i][1] + ay, half, 7];
    const free = ([left, top]) => left > half && left < xaxis._length - half && top > 7 && top < yaxis._length - 7 &&
      taken.every(([l, t, w, h]) => Math.abs(l - left) >= w + half || Math.abs(t - top) >= h + 7);
    const [ax, ay] = spots.find((spot) => free(box(spot))) ?? spots[0];
    taken.push(box([ax, ay]));
    const color = marker.color[i];
    return { x: x[i], y: y[i], text: name, ax, ay, font: { color }, arrowcolor: color, arrowwidth: 0.6, arrowhead: 0, borderpad: 0 };
  });
  Plotly.relayout(plot, { annotations });
}

if (data.plots.plane) {
  const plot = document.getElementById("plane");
  nameCrosses(plot);
  plot.on("plotly_relayout", (change) => change.annotations || nameCrosses(plot));
}

if (data.colourings.length) {
  const picker = document.getElementById("colouring");
  const legend = document.getElementById("legend");
  picker.onchange = () => {
    const { figure, legend: entries } = data.colourings[picker.selectedIndex];
    legend.replaceChildren();
    for (const [name, colour] of entries) {
      const entry = add(legend, "span");
      add(entry, "i").style.background = colour;
      entry.append(name || "(blank)");
    }
    data.points.forEach(([x, y], i) => {
      const height = document.getElementById(`map-${i}`).clientWidth;
      const traces = figure.data.map((trace) => ({
        ...trace,
        x: trace.x.map((well) => x[well]),
        y: trace.x.map((well) => y[well]),
        marker: { ...trace.marker, size: trace.marker.size * height / 360, opacity: 0.7 },
      }));
      draw(`map-${i}`, { data: traces, layout: structuredClone({ ...figure.layout, showlegend: false, height }) });
    });
  };
  picker.onchange();
}

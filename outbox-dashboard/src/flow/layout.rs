//! Where the boxes of a graph go, by dagre, and the lines between them.

use std::fmt::Write;

use dagre::graph::{Graph, GraphOptions};
use dagre::{EdgeLabel, LayoutOptions, NodeLabel, RankDir};

pub(super) const HEIGHT: f64 = 46.0;
const MARGIN: f64 = 20.0;

/// All that a layout depends on.
#[derive(Clone, PartialEq)]
pub(super) struct Shape {
    pub widths: Vec<f64>,
    pub edges: Vec<(usize, usize)>,
}

/// A box, by its centre.
#[derive(Clone, Copy, Debug)]
pub(super) struct Frame {
    pub x: f64,
    pub y: f64,
    pub width: f64,
}

pub(super) struct Layout {
    pub frames: Vec<Frame>,
    /// For each edge, the ends of its level stretches from start to end. Curves join those.
    routes: Vec<Vec<(f64, f64)>>,
    pub width: f64,
    pub height: f64,
}

impl Layout {
    /// From left to right.
    pub fn of(Shape { widths, edges }: &Shape) -> Self {
        let options = GraphOptions { directed: true, multigraph: true, compound: true };
        let mut graph = Graph::<NodeLabel, EdgeLabel>::with_options(options);
        for (node, &width) in widths.iter().enumerate() {
            graph.set_node(
                node.to_string(),
                Some(NodeLabel { width, height: HEIGHT, ..NodeLabel::default() }),
            );
        }
        for (from, to) in edges {
            graph.set_edge(from.to_string(), to.to_string(), Some(EdgeLabel::default()), None);
        }
        let spacing = LayoutOptions {
            nodesep: 14.0,
            edgesep: 10.0,
            ranksep: 56.0,
            ..LayoutOptions::default()
        };
        let options =
            LayoutOptions { rankdir: RankDir::LR, marginx: MARGIN, marginy: MARGIN, ..spacing };
        dagre::layout(&mut graph, Some(options));

        let frames = Vec::from_iter(widths.iter().enumerate().map(|(node, &width)| {
            let centre = graph.node(&node.to_string()).and_then(|label| label.x.zip(label.y));
            let (x, y) = centre.unwrap_or_default();
            Frame { x, y, width }
        }));
        let routes = Vec::from_iter(edges.iter().map(|&(from, to)| {
            let points = graph
                .edge(&from.to_string(), &to.to_string(), None)
                .into_iter()
                .flat_map(|edge| &edge.points);
            route(
                &frames,
                frames[from],
                frames[to],
                &Vec::from_iter(points.map(|point| (point.x, point.y))),
            )
        }));
        let corners =
            frames.iter().map(|frame| (frame.x + frame.width / 2.0, frame.y + HEIGHT / 2.0));
        let ends = corners.chain(routes.iter().flatten().copied());
        let (width, height) =
            ends.fold((0.0, 0.0), |(width, height), (x, y)| (x.max(width), y.max(height)));
        Self { frames, routes, width: width + MARGIN, height: height + MARGIN }
    }

    /// An edge as an SVG path.
    pub fn path(&self, edge: usize) -> String {
        let (mut path, mut last) = (String::new(), None);
        for &(x, y) in &self.routes[edge] {
            // Writing to a `String` cannot fail.
            _ = match last.replace((x, y)) {
                None => write!(path, "M{x:.0} {y:.0}"),
                Some((from_x, from_y)) => {
                    let middle = f64::midpoint(from_x, x);
                    write!(path, "C{middle:.0} {from_y:.0} {middle:.0} {y:.0} {x:.0} {y:.0}")
                }
            };
        }
        path
    }
}

/// dagre keeps a lane free in each column that an edge crosses, but its straight lines between the lanes
/// would cut the corners of boxes. So an edge stays level through each column, and bends only between them.
fn route(frames: &[Frame], from: Frame, to: Frame, points: &[(f64, f64)]) -> Vec<(f64, f64)> {
    let reach = |x: f64| {
        let column = frames.iter().filter(|frame| (frame.x - x).abs() < 1.0);
        column.map(|frame| frame.width / 2.0).reduce(f64::max)
    };
    let way = (to.x - from.x).signum();
    let mut route = vec![(from.x + way * from.width / 2.0, from.y)];
    route.extend(reach(from.x).map(|reach| (from.x + way * reach, from.y)));
    for &(x, y) in points.get(1..points.len().saturating_sub(1)).unwrap_or_default() {
        route.extend(
            reach(x).into_iter().flat_map(|reach| [(x - way * reach, y), (x + way * reach, y)]),
        );
    }
    // It ends level and a little short, for the arrow's head.
    route.extend(reach(to.x).map(|reach| (to.x - way * (reach + 10.0), to.y)));
    route.push((to.x - way * (to.width / 2.0 + 2.0), to.y));
    route
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 39 types and 40 handlers, with 78 edges between them, cycles among them.
    fn real_size(seed: u64) -> Shape {
        let mut random = fastrand::Rng::with_seed(seed);
        let widths = (0..79).map(|_| f64::from(random.u8(10..40)) * 8.0).collect();
        let mut edges = Vec::from_iter((39..79).map(|handler| (random.usize(..39), handler)));
        edges.extend((41..79).map(|handler| (handler, random.usize(..39))));
        Shape { widths, edges }
    }

    #[test]
    fn no_edge_passes_behind_a_box() {
        for seed in 0..5 {
            let shape = real_size(seed);
            let layout = Layout::of(&shape);
            for (route, &(from, to)) in layout.routes.iter().zip(&shape.edges) {
                let others =
                    layout.frames.iter().enumerate().filter(|(node, _)| ![from, to].contains(node));
                for ((_, frame), ends) in
                    others.flat_map(|other| route.windows(2).map(move |ends| (other, ends)))
                {
                    // A curve stays within the rectangle of its ends.
                    let overlaps = |one: f64, other: f64, centre: f64, size: f64| {
                        one.max(other) > centre - size / 2.0 + 0.5
                            && one.min(other) < centre + size / 2.0 - 0.5
                    };
                    let [(x1, y1), (x2, y2)] = [ends[0], ends[1]];
                    let is_behind =
                        overlaps(x1, x2, frame.x, frame.width) && overlaps(y1, y2, frame.y, HEIGHT);
                    assert!(!is_behind, "with the seed {seed}, {ends:?} passes behind {frame:?}");
                }
            }
        }
    }
}

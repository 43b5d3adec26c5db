//! Finds cycles without recursion, since a chain may be as long as the project is large.

#[derive(Clone, Copy)]
enum Visit {
    NotYet,
    /// It is on the current path, at this depth.
    Open(usize),
    Done,
}

/// Cycles that share no vertex; at least one, if the graph has any. `edges` lists where each
/// vertex leads.
pub fn find(edges: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let mut visits = vec![Visit::NotYet; edges.len()];
    let mut cycles = Vec::new();
    for root in 0..edges.len() {
        if !matches!(visits[root], Visit::NotYet) {
            continue;
        }
        visits[root] = Visit::Open(0);
        let mut path = vec![(root, edges[root].iter())];
        // The path above this depth is in no cycle found so far.
        let mut clean_from = 0;
        while let Some((vertex, onward)) = path.last_mut() {
            match onward.next().map(|&next| (next, visits[next])) {
                Some((next, Visit::NotYet)) => {
                    visits[next] = Visit::Open(path.len());
                    path.push((next, edges[next].iter()));
                }
                Some((_, Visit::Open(depth))) if depth >= clean_from => {
                    cycles.push(path[depth..].iter().map(|(vertex, _)| *vertex).collect());
                    clean_from = path.len();
                }
                Some(_) => {}
                None => {
                    visits[*vertex] = Visit::Done;
                    path.pop();
                    clean_from = clean_from.min(path.len());
                }
            }
        }
    }
    cycles
}

/// Writes a cycle as `a → b → a`.
pub fn format<'a>(cycle: &[usize], name: impl Fn(usize) -> &'a str) -> String {
    cycle.iter().chain(cycle.first()).map(|vertex| name(*vertex)).collect::<Vec<_>>().join(" → ")
}

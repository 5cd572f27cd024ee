import { uniformFloat64 } from 'pure-rand/distribution/uniformFloat64'
import { xoroshiro128plus } from 'pure-rand/generator/xoroshiro128plus'
import type { Random } from '@chainmesh/core'

/** A deterministic random source. */
export function seededRandom(seed: number): Random {
  const generator = xoroshiro128plus(seed)
  // Adjacent seeds give similar initial outputs.
  generator.jump()
  return () => uniformFloat64(generator)
}

/** Returns the links of a connected graph with an average degree of `peers`, and a maximum of `peers + 1`. */
export function randomLinks(nodes: number, peers: number, random: Random): Array<[number, number]> {
  const neighbours = Array.from({ length: nodes }, () => new Set<number>())
  const links: Array<[number, number]> = []
  const addLink = (a: number, b: number): void => {
    if (a === b || neighbours[a]!.has(b) || Math.max(neighbours[a]!.size, neighbours[b]!.size) > peers) return
    neighbours[a]!.add(b)
    neighbours[b]!.add(a)
    links.push([a, b])
  }
  for (let node = 0; node < nodes; node++) addLink(node, (node + 1) % nodes)
  const linkCount = (nodes * Math.min(peers, nodes - 1)) / 2
  for (let attemptCount = 0; links.length < linkCount && attemptCount < 100 * linkCount; attemptCount++)
    addLink(Math.floor(random() * nodes), Math.floor(random() * nodes))
  return links
}

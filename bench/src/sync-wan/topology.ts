/** The chain and the network that both contenders get. */
export const BLOCK_BYTES: number = 16 * 1024

/** Over 22 s at the combined rate of the honest peers. */
export const BLOCK_COUNT = 28_000

/** Block sync's default, which the textbook scheduler gets too. */
export const MAX_BUFFER_BYTES: number = 64 * 1024 * 1024

/** About a sixth of the download, if the peer's link is saturated. */
export const STALL_AFTER_BYTES = 16e6

export interface Link {
  behaviour: 'honest' | 'stalls' | 'bad blocks'
  bytesPerSecond: number
  roundTripMs: number
}

/** Rate and latency are uncorrelated, and the two faulty peers have good links. */
export const LINKS: readonly Link[] = [
  { behaviour: 'honest', bytesPerSecond: 8e6, roundTripMs: 80 },
  { behaviour: 'honest', bytesPerSecond: 5e6, roundTripMs: 200 },
  { behaviour: 'honest', bytesPerSecond: 3e6, roundTripMs: 20 },
  { behaviour: 'honest', bytesPerSecond: 2e6, roundTripMs: 140 },
  { behaviour: 'honest', bytesPerSecond: 1e6, roundTripMs: 50 },
  { behaviour: 'honest', bytesPerSecond: 0.5e6, roundTripMs: 110 },
  { behaviour: 'stalls', bytesPerSecond: 4e6, roundTripMs: 40 },
  { behaviour: 'bad blocks', bytesPerSecond: 6e6, roundTripMs: 30 }
]

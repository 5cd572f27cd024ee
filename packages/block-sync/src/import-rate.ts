// The sliding window is long enough to average over batches, and short enough to show a stall.
const WINDOW_MS = 3000

/** The import rate over a sliding window. */
export class ImportRate {
  #startedAt: number = 0
  #imports: Array<{ at: number; blocks: number; bytes: number }> = []

  restart(now: number): void {
    this.#startedAt = now
    this.#imports = []
  }

  add(blockCount: number, bytes: number, now: number): void {
    this.#imports = [...this.#getRecentImports(now), { at: now, blocks: blockCount, bytes }]
  }

  getRates(now: number): { blocksPerSecond: number; bytesPerSecond: number } {
    const windowSeconds = Math.min(Math.max(now - this.#startedAt, 1), WINDOW_MS) / 1000
    const getRate = (unit: 'blocks' | 'bytes'): number =>
      this.#getRecentImports(now).reduce((sum, entry) => sum + entry[unit], 0) / windowSeconds
    return { blocksPerSecond: getRate('blocks'), bytesPerSecond: getRate('bytes') }
  }

  #getRecentImports(now: number): Array<{ at: number; blocks: number; bytes: number }> {
    return this.#imports.filter(({ at }) => now - at < WINDOW_MS)
  }
}

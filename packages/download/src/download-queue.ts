import type { Download } from './download.js'

/** Orders the downloads: round-robin among groups, so that one group's backlog does not delay the others. */
export class DownloadQueue<Item extends Download> {
  /** The least recently served group is first. */
  readonly #groups = new Map<string, Set<Item>>()

  get isEmpty(): boolean {
    return this.#groups.size === 0
  }

  add(download: Item): void {
    this.#groups.getOrInsertComputed(download.group, () => new Set()).add(download)
  }

  delete(download: Item): void {
    const downloads = this.#groups.get(download.group)
    downloads?.delete(download)
    if (downloads?.size === 0) this.#groups.delete(download.group)
  }

  /** Returns the first result of `tryServe` that is not `undefined`, and moves that download's group to the end. */
  serveNext<Result>(tryServe: (download: Item) => Result | undefined): Result | undefined {
    for (const [group, downloads] of this.#groups) {
      for (const isUrgent of [true, false]) {
        for (const download of downloads) {
          const result = download.isUrgent === isUrgent ? tryServe(download) : undefined
          if (result === undefined) continue
          this.#groups.delete(group)
          this.#groups.set(group, downloads)
          return result
        }
      }
    }
    return undefined
  }
}

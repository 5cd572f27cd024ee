import { equalBytes, refused, sha256, STORED } from '@chainmesh/core'
import { MemoryChain } from '@chainmesh/testkit'

/** A chain with headers that counts what it serves and stores, and can lie about its weight or exclude a block. */
export class HeaderChain extends MemoryChain {
  servedBlockCount = 0
  servedHeaderCount = 0
  storedCount = 0
  /** Overrides fields of the claimed head. */
  claim = {}
  /** `{ hash, verdict }` for a block that a local decision excludes. */
  exclusion

  constructor(init) {
    super({ hasHeaders: true, ...init })
    if (this.headers === undefined) return
    this.headers.read = (...range) => {
      const headers = super.read(...range)
      this.servedHeaderCount += headers.length
      return headers
    }
  }

  status() {
    return { ...super.status(), ...this.claim }
  }

  hashAt(height) {
    return height === this.claim.height ? this.status().hash : super.hashAt(height)
  }

  read(...range) {
    const blocks = super.read(...range)
    this.servedBlockCount += blocks.length
    return blocks
  }

  async import(blocks) {
    const index = blocks.findIndex(block => this.exclusion && equalBytes(sha256(block), this.exclusion.hash))
    const verdicts = await super.import(index < 0 ? blocks : blocks.slice(0, index))
    this.storedCount += verdicts.filter(({ outcome }) => outcome === 'accepted' || outcome === 'stored').length
    return verdicts.length === index ? [...verdicts, this.exclusion.verdict] : verdicts
  }
}

export const EXCLUSION_VERDICTS = [refused('INVALIDATED', 'invalidated'), { ...STORED, isExcluded: true }]

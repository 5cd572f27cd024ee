import { keyOf, printable, sha256 } from '@chainmesh/core'
import { RulesMismatchDetector } from './rules-mismatch-detector.js'
import type { BanEvidence, Chain, Peers, Verdict } from '@chainmesh/core'

// Any other verdict may precede the check that the item failed, as `stored` precedes the execution of a side block.
const EXONERATING_OUTCOMES = new Set<Verdict['outcome']>(['accepted', 'known', 'early'])

/** Bans the senders of invalid items, unless the local rules are the likely cause, and lifts bans that newer rules refute. */
export class BanPolicy {
  readonly #components: { nodeManager: Peers }
  readonly #chain: Chain | undefined
  readonly #detector = new RulesMismatchDetector()
  #suspicion: { description: string; reason: string; evidence: BanEvidence } | undefined

  constructor(components: { nodeManager: Peers }, chain: Chain | undefined) {
    this.#components = components
    this.#chain = chain
  }

  /** Describes the evidence while the local rules are suspect. */
  get rulesSuspicion(): string | undefined {
    return this.#suspicion?.description
  }

  reportInvalid(peer: string, reason: string, evidence: BanEvidence | undefined): void {
    const { nodeManager } = this.#components
    if (evidence?.kind === 'block') this.#recordInvalidBlock(peer, reason, evidence)
    const isExempt = this.#suspicion !== undefined && this.#detector.tryExemptPeer(peer, this.#isPeerAhead(peer))
    if (!isExempt) nodeManager.report(peer, { type: 'invalid', reason, evidence })
  }

  /** A peer's block was accepted. This ends a suspicion, and applies the bans that it deferred. */
  recordProgress(): void {
    const suspicion = this.#suspicion
    this.#suspicion = undefined
    for (const peer of this.#detector.recordProgress())
      this.#components.nodeManager.report(peer, {
        type: 'invalid',
        reason: suspicion!.reason,
        evidence: suspicion!.evidence
      })
  }

  /** Validates the items behind the stored bans again, as the rules may have been upgraded since. */
  async revalidateBans(validate: (evidence: BanEvidence) => Promise<Verdict | undefined>): Promise<void> {
    const { nodeManager } = this.#components
    for (const bans of Map.groupBy(nodeManager.listBanEvidence(), ({ bytes }) => bytes).values()) {
      const verdict = await validate(bans[0]!)
      if (verdict !== undefined && EXONERATING_OUTCOMES.has(verdict.outcome))
        for (const { peer } of bans) nodeManager.unban(peer)
    }
  }

  /** If the local head cannot be read, the failure is local, and the peer is not banned. */
  #isPeerAhead(peer: string): boolean {
    try {
      return (this.#components.nodeManager.get(peer)?.head?.weight ?? -1n) > (this.#chain?.status().weight ?? 0n)
    } catch {
      return true
    }
  }

  #recordInvalidBlock(peer: string, reason: string, { bytes }: BanEvidence): void {
    const { nodeManager } = this.#components
    const connectedPeers = nodeManager.list().map(({ id }) => id)
    const majority = this.#detector.recordInvalidBlock(keyOf(sha256(bytes)), peer, connectedPeers)
    if (majority === undefined) return
    const description = `${majority.senders.length} of ${majority.peerCount} peers sent the same ${printable(reason)}`
    // `bytes` may be a view of a larger frame.
    this.#suspicion = { description, reason, evidence: { kind: 'block', bytes: new Uint8Array(bytes) } }
    for (const sender of majority.senders) nodeManager.unban(sender)
  }
}

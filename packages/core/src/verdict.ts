/** The item is valid and new, and is forwarded. */
export interface Accepted {
  outcome: 'accepted'
}

/** The item is a duplicate. */
export interface Known {
  outcome: 'known'
}

/** The item is stored but not fully validated, such as a side-branch block, and is not forwarded yet. */
export interface Stored {
  outcome: 'stored'
  /** The block is heavier than the head, but a decision of this node excludes its branch. No peer is at fault. */
  isExcluded?: boolean
}

/** The item has a missing dependency. It is buffered, and no peer is penalised. */
export interface Early {
  outcome: 'early'
  /**
   * Opaque dependency keys, such as a parent's hash or a sender's previous nonce. The item is retried once all are
   * provided.
   */
  needs: Uint8Array[]
}

interface RejectionDetails {
  /** Machine-readable, such as `BAD_SIGNATURE`. */
  code: string
  /** Human-readable. */
  reason: string
}

/** A temporary rejection, as when the pool is full. No peer is penalised, and the item may be submitted again. */
export interface Refused extends RejectionDetails {
  outcome: 'refused'
}

/** The item is spent, conflicting or replaced. No peer is penalised, and the item is not requested again. */
export interface Obsolete extends RejectionDetails {
  outcome: 'obsolete'
  /** The id of the conflicting transaction, if it is known. */
  replacedBy?: Uint8Array
}

/**
 * No honest peer would send the item, so its sender is penalised. This rejects the bytes and not the block hash, as a
 * valid copy may follow a mutated one.
 */
export interface Invalid extends RejectionDetails {
  outcome: 'invalid'
  /** The hash of the invalid block, if that is an earlier side-branch block, possibly from another peer. */
  block?: Uint8Array
}

export type Rejection = Refused | Obsolete | Invalid

/** The result of validating a transaction, a block or a message. */
export type Verdict = Accepted | Known | Stored | Early | Rejection

export const ACCEPTED: Accepted = Object.freeze({ outcome: 'accepted' })
export const KNOWN: Known = Object.freeze({ outcome: 'known' })
export const STORED: Stored = Object.freeze({ outcome: 'stored' })

export function early(...needs: Uint8Array[]): Early {
  return { outcome: 'early', needs }
}

export function refused(code: string, reason: string): Refused {
  return { outcome: 'refused', code, reason }
}

export function obsolete(code: string, reason: string): Obsolete {
  return { outcome: 'obsolete', code, reason }
}

export function invalid(code: string, reason: string): Invalid {
  return { outcome: 'invalid', code, reason }
}

export function isRejection(verdict: Verdict): verdict is Rejection {
  return verdict.outcome === 'refused' || verdict.outcome === 'obsolete' || verdict.outcome === 'invalid'
}

/** Guards against rules in plain JavaScript, where a misspelt outcome would otherwise drop items silently. */
export function isVerdict(value: unknown): value is Verdict {
  const verdict = value as Verdict | undefined
  switch (verdict?.outcome) {
    case 'accepted':
    case 'known':
    case 'stored':
    case 'refused':
    case 'obsolete':
    case 'invalid':
      return true
    case 'early':
      return Array.isArray(verdict.needs) && verdict.needs.every(dependencyKey => dependencyKey instanceof Uint8Array)
    default:
      return false
  }
}

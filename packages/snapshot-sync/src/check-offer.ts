import { asError, invalid, sha256, toHex } from '@chainmesh/core'
import { compactBytes, decodeSnapshotManifest, isVerdict } from '@chainmesh/core/internal'
import type { VerifiedSnapshot } from './offer-tracker.js'
import type { RestoreContext } from './restore-context.js'
import type { Offer } from './wire.js'
import type { SnapshotManifest, Verdict } from '@chainmesh/core'

export type OfferCheckResult =
  | { type: 'verified'; candidate: VerifiedSnapshot }
  /** The request failed, or the peer no longer has the snapshot. */
  | { type: 'unavailable' }
  | { type: 'rejected'; reason: string }

/** Fetches an offer's manifest and anchor, verifies them, and penalises invalid ones. Throws only if the port does. */
export async function checkOffer(
  { metadataClient, nodeManager, settings, snapshots }: RestoreContext,
  peer: string,
  offer: Offer,
  signal: AbortSignal
): Promise<OfferCheckResult> {
  const { id } = offer
  const isPinned = id === settings.pinnedId
  const rejectOffer = (verdict: Verdict): OfferCheckResult => {
    const reason = describeVerdict(verdict)
    if (verdict.outcome === 'invalid') nodeManager.report(peer, { type: 'invalid', reason: `snapshot-sync: ${reason}` })
    return { type: 'rejected', reason }
  }
  const fetchPart = async (kind: 'manifest' | 'anchor'): Promise<Uint8Array | undefined> => {
    const payload = await metadataClient.request(peer, { kind, id }, signal)
    return payload === undefined || signal.aborted ? undefined : compactBytes(payload)
  }

  const encoding = await fetchPart('manifest')
  if (encoding === undefined) return { type: 'unavailable' }
  const manifest = parseManifest(encoding, offer)
  if ('outcome' in manifest) return rejectOffer(manifest)
  if (!isPinned && manifest.bytes > settings.maxSnapshotBytes)
    return { type: 'rejected', reason: `its ${manifest.bytes} bytes exceed maxSnapshotBytes` }
  const anchor = await fetchPart('anchor')
  if (anchor === undefined) return { type: 'unavailable' }
  const verdict = requireOptionalVerdict(await snapshots.verify(encoding, anchor, { isPinned }))
  if (verdict !== undefined) return rejectOffer(verdict)
  return { type: 'verified', candidate: { id, manifest, encoding, anchor, sender: peer } }
}

export function parseManifest(encoding: Uint8Array, { id, height }: Offer): SnapshotManifest | Verdict {
  if (toHex(sha256(encoding)) !== id) return invalid('BAD_SNAPSHOT', 'the manifest does not have the requested id')
  try {
    const manifest = decodeSnapshotManifest(encoding)
    if (manifest.height === height) return manifest
    return invalid('BAD_SNAPSHOT', `the manifest has the height ${manifest.height}, not the offered ${height}`)
  } catch (error) {
    return invalid('BAD_SNAPSHOT', asError(error).message)
  }
}

export function describeVerdict(verdict: Verdict): string {
  return 'reason' in verdict ? verdict.reason : `the verdict is ${verdict.outcome}`
}

/** Guards against a port in plain JavaScript, whose `false` must not pass for approval. */
export function requireOptionalVerdict(result: unknown): Verdict | undefined {
  if (result === undefined || isVerdict(result)) return result
  throw new TypeError(`expected a verdict or undefined from the snapshots port, got ${typeof result}`)
}

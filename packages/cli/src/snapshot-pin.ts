/**
 * Records the height of the snapshot that `--snapshot` names. Nodes delete old snapshots, so without the record a
 * restart with the same option could wait for a manifest that no longer exists.
 */
import { readFile } from 'node:fs/promises'
import { equalBytes, toHex } from '@chainmesh/core'
import { writeFileAtomically } from '@chainmesh/core/internal/atomic-file'
import type { DataDirectory } from './data-directory.js'
import type { SnapshotInfo } from '@chainmesh/core'
import type { StoreChain } from '@chainmesh/store'

/** Whether the chain has already reached the height of the snapshot `id`. */
export async function hasReachedSnapshot(
  directory: DataDirectory,
  chain: StoreChain,
  id: Uint8Array
): Promise<boolean> {
  const recordedHeight = await readPinnedHeight(directory, id)
  if (recordedHeight !== undefined) return chain.status().height >= recordedHeight
  const localSnapshot = chain.snapshots?.list().find(snapshot => equalBytes(snapshot.id, id))
  if (localSnapshot !== undefined) await recordPinnedSnapshot(directory, localSnapshot)
  return localSnapshot !== undefined
}

export async function recordPinnedSnapshot(
  { pinnedSnapshotFile }: DataDirectory,
  { id, height }: Pick<SnapshotInfo, 'id' | 'height'>
): Promise<void> {
  const text = `${JSON.stringify({ id: toHex(id), height })}\n`
  await writeFileAtomically(pinnedSnapshotFile, text, { overwrite: true, mode: 0o644 })
}

/** A missing or damaged record only means that the manifest is fetched again. */
async function readPinnedHeight({ pinnedSnapshotFile }: DataDirectory, id: Uint8Array): Promise<number | undefined> {
  try {
    const record = JSON.parse(await readFile(pinnedSnapshotFile, 'utf8'))
    return record.id === toHex(id) && Number.isSafeInteger(record.height) && record.height > 0
      ? record.height
      : undefined
  } catch {
    return undefined
  }
}

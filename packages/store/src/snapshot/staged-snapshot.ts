import { constants } from 'node:fs'
import { open, rm } from 'node:fs/promises'
import { asError, hasCode, invalid } from '@chainmesh/core'
import { DamagedFileError, finishFile, readChunk, SnapshotFile, writeChunk } from './snapshot-file.js'
import type { SnapshotSections } from './snapshot-file.js'
import type { SnapshotManifest, StagedSnapshot, Verdict } from '@chainmesh/core'
import type { FileHandle } from 'node:fs/promises'

export interface StagedFileInit {
  path: string
  manifest: SnapshotManifest
  sections: Omit<SnapshotSections, 'anchor'>
  /** Applies the complete file, and moves it unless it returns a verdict. */
  restore(file: SnapshotFile, anchor: Uint8Array, signal: AbortSignal | undefined): Promise<Verdict | undefined>
}

/** A download. Each chunk is written at its final offset, and after a restart its hash shows whether it is there. */
export class StagedFile implements StagedSnapshot {
  readonly missingChunks: readonly number[]
  readonly #init: StagedFileInit
  readonly #file: FileHandle

  static async open(init: StagedFileInit): Promise<StagedFile> {
    const { path, manifest } = init
    await using resources = new AsyncDisposableStack()
    const file = resources.use(await open(path, constants.O_RDWR | constants.O_CREAT))
    const isNew = (await file.stat()).size === 0
    const missingChunks: number[] = []
    for (const index of manifest.chunkHashes.keys())
      if (isNew || (await readChunk(file, manifest, index)) === undefined) missingChunks.push(index)
    resources.move()
    return new StagedFile(init, file, missingChunks)
  }

  private constructor(init: StagedFileInit, file: FileHandle, missingChunks: number[]) {
    this.#init = init
    this.#file = file
    this.missingChunks = missingChunks
  }

  async writeChunk(index: number, chunk: Uint8Array): Promise<void> {
    await writeChunk(this.#file, index, chunk)
  }

  async commit(anchor: Uint8Array, options?: { signal?: AbortSignal | undefined }): Promise<Verdict | undefined> {
    const { path, manifest, sections } = this.#init
    await finishFile(this.#file, manifest.bytes, { ...sections, anchor })
    const verdict = await this.#init
      .restore(new SnapshotFile(path, manifest), anchor, options?.signal)
      .catch((error: unknown) => {
        if (!hasCode(error, 'BAD_SNAPSHOT') || error instanceof DamagedFileError) throw error
        return invalid('BAD_SNAPSHOT', asError(error).message)
      })
    await this.close()
    if (verdict !== undefined) await rm(path, { force: true })
    return verdict
  }

  async close(): Promise<void> {
    await this.#file.close()
  }
}

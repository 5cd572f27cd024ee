// Hypercore ships no types. These are the parts that the benchmark uses.
declare module 'hypercore' {
  export default class Hypercore {
    constructor(directory: string, key?: Buffer, options?: { inflightRange?: [number, number] })
    readonly key: Buffer
    ready(): Promise<void>
    append(blocks: Uint8Array[]): Promise<unknown>
    get(index: number, options: { wait: boolean }): Promise<Uint8Array | null>
    download(range: { start: number; end: number }): { done(): Promise<void> }
    replicate(initiator: boolean): NodeJS.ReadWriteStream
  }
}

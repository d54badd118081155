/*
 * The boot program, built with gnu-efi. It counts its boots in a variable of the firmware's, starts
 * each program that \run.txt names, writes \boots.txt, and powers off.
 */
#include <efi.h>
#include <efilib.h>

static EFI_GUID vendor = {0x6b77616c, 0x1234, 0x4321, {'b', 'a', 'c', 'k', 'w', 'a', 'l', 'k'}};

static UINT8 count_boot(void)
{
    UINT8 boots = 0;
    UINTN size = sizeof(boots);

    RT->GetVariable(L"Boots", &vendor, NULL, &size, &boots);
    boots++;
    RT->SetVariable(L"Boots", &vendor, EFI_VARIABLE_NON_VOLATILE | EFI_VARIABLE_BOOTSERVICE_ACCESS,
                    sizeof(boots), &boots);
    return boots;
}

static void start(EFI_HANDLE self, EFI_HANDLE disk, CHAR16 *name)
{
    EFI_PHYSICAL_ADDRESS hole;
    EFI_LOADED_IMAGE *loaded;
    EFI_HANDLE child;
    UINTN pages;

    if (BS->LoadImage(FALSE, self, FileDevicePath(disk, name), NULL, 0, &child)) {
        Print(L"cannot load %s\n", name);
        return;
    }
    BS->HandleProtocol(child, &LoadedImageProtocol, (void **)&loaded);
    hole = (UINTN)loaded->ImageBase;
    pages = EFI_SIZE_TO_PAGES(loaded->ImageSize);
    Print(L"%s base=%lx\n", name, hole);
    BS->StartImage(child, NULL, NULL);
    /* So no checkpoint need hold the program, and the next gets another address. */
    if (!BS->AllocatePages(AllocateAddress, EfiLoaderData, pages, &hole)) {
        ZeroMem((void *)hole, pages * EFI_PAGE_SIZE);
    }
}

EFI_STATUS efi_main(EFI_HANDLE self, EFI_SYSTEM_TABLE *system)
{
    static CHAR16 names[256];
    EFI_LOADED_IMAGE *loaded;
    EFI_FILE_HANDLE root, file;
    UINTN size = sizeof(names) - 2;
    char digit;

    InitializeLib(self, system);
    digit = '0' + count_boot();
    Print(L"boots=%c\n", digit);
    BS->HandleProtocol(self, &LoadedImageProtocol, (void **)&loaded);
    root = LibOpenRoot(loaded->DeviceHandle);
    if (!root->Open(root, &file, L"run.txt", EFI_FILE_MODE_READ, 0)) {
        file->Read(file, &size, names);
    }
    for (CHAR16 *name = names; *name; name += StrLen(name) + 1) {
        start(self, loaded->DeviceHandle, name);
    }
    if (!root->Open(root, &file, L"boots.txt",
                    EFI_FILE_MODE_READ | EFI_FILE_MODE_WRITE | EFI_FILE_MODE_CREATE, 0)) {
        size = 1;
        file->Write(file, &size, &digit);
        file->Close(file);
    }
    return RT->ResetSystem(EfiResetShutdown, EFI_SUCCESS, 0, NULL);
}
